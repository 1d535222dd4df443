"""How `verify` and `apply --check` word a verdict, and their flags."""

from pathlib import Path

CHECK = "apply m.onnx -o o.onnx -r r.yaml --check"


def test_a_failed_check_writes_no_model_and_says_what_was_allowed(desk):
    desk.model("g (float[256] x) => (float[256] y) <float k = {3}> { y = Div(x, k) }")
    desk.rule("Div(x, const k)", "Mul(x, 1 / k)")
    out = desk.run(CHECK, code=1).out
    assert "tolerance: exact" in out and "give it equivalence: rounding" in out
    assert not Path("o.onnx").exists()
    desk.rule("Div(x, const k)", "Mul(x, 1 / k)", equivalence="rounding")
    out = desk.run(CHECK).out
    assert "tolerance: rounding, from r" in out and "bound: a relative L2 error of 9.5e-07" in out


def test_it_takes_a_flag_to_go_beyond_the_bound(desk):
    desk.model("g (float[8] x) => (float[8] y) { y = Neg(x) }")
    desk.rule("Neg(x)", "Mul(x, -1.1)", equivalence="{rtol: 0.2, atol: 0}")
    out = desk.run(CHECK, code=1).out
    assert "rtol 0.2" in out and "of at most 0.05 (--max-error)" in out
    check = desk.json(f"{CHECK} --max-error 0.15")["check"]
    assert (check["passed"], check["bound"], check["max_error"]) == (True, 0.15, 0.15)
    desk.run("bisect m.onnx -r r.yaml --max-error 0.15")
    desk.run(f"{CHECK} --max-error nan", code=2)


def test_verify_names_each_output_and_the_first_value_that_diverges(desk):
    text = """g (float[N, 8] x) => (float[N, 8] y, float[N, 8] z)
        { a = Tanh(x)  b = Sin(a)  y = Exp(b)  z = Abs(a) }"""
    desk.model(text, "a.onnx")
    desk.model(text.replace("Sin", "Cos"), "b.onnx")
    check = desk.json("verify a.onnx b.onnx", code=1)
    assert {name: each["passed"] for name, each in check["outputs"].items()} == {"y": 0, "z": 1}
    assert check["diverges"]["value"] == "b"
    assert "first value that diverges: 'b', from Sin" in desk.run("verify a.onnx b.onnx", 1).out
    desk.run("verify a.onnx b.onnx --atol 10")
    desk.run("verify a.onnx a.onnx --equivalence exact")
