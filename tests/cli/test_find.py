def test_matches_as_text_and_as_json(desk):
    assert "Conv 'stem'\n  x = x, w = stem.w" in desk.run("find net.onnx 'Conv(x, w, **_)'").out
    desk.model("g (float[2] x) => (float[2] y) { y = LeakyRelu<alpha = inf>(x) }")
    (match,) = desk.json("find m.onnx 'LeakyRelu(v, alpha=a)'")["matches"]
    assert match == {"nodes": ["y"], "ops": ["LeakyRelu"], "bindings": {"v": "x", "a": "inf"}}


def test_without_a_match_it_gives_the_nearest_miss(desk):
    assert "0 matches\nthe nearest miss is at MaxPool 'pool', strides is [2, 2]" in (
        desk.run("find net.onnx 'MaxPool(x, kernel_shape=_, pads=_)'").out
    )
    assert (
        "`rank(x) == 2` is false" in desk.run("find net.onnx 'Relu(x)' --where 'rank(x) == 2'").out
    )
    assert desk.json("find net.onnx 'Sin(x)'") == {"matches": []}
    assert "<pattern>:1:1" in desk.json("find net.onnx 'Sine(x)'", code=2)["error"]
