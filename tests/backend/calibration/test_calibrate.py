import json

import numpy as np
import pytest

import rewrite
from rewrite.backend.calibration import probes as catalogue
from rewrite.backend.calibration.fitting import fit
from rewrite.backend.calibration.formulas import Formulas, terms_of
from rewrite.backend.calibration.samples import Sample
from rewrite.backend.planning.compiler import native_check
from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.pipeline import optimise
from rewrite.engine.placement.rulebook import place_of
from rewrite.engine.placement.survey import Survey
from tests.support import ROOT, run_cli

NET = ROOT / "examples/net.int8.onnx"


def timed(noise):
    rng = np.random.default_rng(0)
    truth = {"start": 2e-6, "operation": 3e-12, "byte": 0.0}
    samples = []
    for _ in range(60):
        amounts = dict(zip(truth, 10 ** rng.uniform([0, 4, 3], [2, 9, 7]), strict=True))
        seconds = 5e-6 + sum(truth[key] * amounts[key] for key in truth)
        samples.append(Sample(amounts | {"unused": 0.0}, print, seconds * rng.normal(1, noise)))
    return truth, samples


def test_the_fit_finds_the_costs_that_made_the_times():
    truth, samples = timed(noise=0)
    found = fit(samples)
    assert found.numbers == pytest.approx(truth, rel=1e-6, abs=1e-20)
    assert found.p90_error < 1e-6


def test_noise_shows_in_the_quality_and_an_outlier_does_little_harm():
    truth, samples = timed(noise=0.05)
    samples[0].seconds /= 3
    found = fit(samples)
    assert 0.02 < found.median_error < 0.06 < found.p90_error < 0.15
    assert found.numbers["operation"] == pytest.approx(truth["operation"], rel=0.05)
    assert min(found.numbers.values()) >= 0


def test_the_terms_that_are_fitted_add_up_to_what_a_plan_predicts(tmp_path):
    formulas, model = Formulas(), optimise(load_model(NET))
    survey = Survey(model, formulas.rulebook, native_check(model))
    amounts = formulas.amounts(survey, {2, 3})
    numbers = {number: (n + 1) * 1e-9 for n, number in enumerate(amounts)}
    (tmp_path / "d.yaml").write_text(formulas.rewritten(numbers, "{}"))
    pins = {node.name: "host" if n in (2, 3) else "native" for n, node in enumerate(model.graph)}
    (tmp_path / "p.json").write_text(json.dumps({"nodes": pins}))
    plan = rewrite.apply(to_proto(model), tmp_path / "d.yaml", pin=tmp_path / "p.json").placement
    assert plan["seconds"] == pytest.approx(sum(numbers[n] * amounts[n] for n in amounts))


@pytest.mark.slow
def test_the_probes_reach_every_number_of_the_built_in_set():
    formulas, reached = Formulas(), set()
    for probe in catalogue.probes():
        network, output = probe.build()
        proto = network.model(output)
        if proto.ByteSize() < 1 << 17 and network.feeds["x"].size <= 2048:
            model = optimise(load_model(proto))
            survey = Survey(model, formulas.rulebook, native_check(model))
            forced = {n for n, ways in enumerate(survey.alone) if formulas.native not in ways}
            for hosted in (forced, range(len(survey.nodes))):
                reached.update(formulas.amounts(survey, hosted))
    missed = [
        rule.name
        for rule in formulas.rulebook.rules
        if any(term.number not in reached for term in terms_of(place_of(rule).cost))
    ]
    assert missed == []


def test_calibrate_writes_a_measured_file_that_replaces_the_built_in_set(
    tmp_path, capsys, monkeypatch
):
    few = [probe for probe in catalogue.probes() if probe.alternates][-3:]
    monkeypatch.setattr(catalogue, "probes", lambda: few)
    path = tmp_path / "mine.yaml"
    outcome = run_cli(capsys, "calibrate", "-o", path, "--json")
    quality = json.loads(outcome.out)["fit"]
    assert quality["samples"] == 9
    assert f"median_error: {quality['median_error']}" in path.read_text()

    text = '<ir_version: 10, opset_import: ["" : 18]> g (float[64, 64] x) => (float[64, 1] y)'
    model = tmp_path / "m.onnxtxt"
    model.write_text(text + "<int64[1] last = {1}> { y = ReduceMean(x, last) }")
    built_in, alone, both = (
        rewrite.apply(model, rules).placement for rules in ("place", path, ["place", path])
    )
    assert alone == both
    assert {about["costs"] for about in alone["devices"].values()} == {"measured"}
    assert alone["nodes"]["y"]["costs"] != built_in["nodes"]["y"]["costs"]


@pytest.mark.parametrize("flags", [["--threads", "0"], ["--isa", "neon"], ["-o", "no/such.yaml"]])
def test_bad_flags_are_refused_before_any_timing(tmp_path, capsys, flags):
    assert run_cli(capsys, "calibrate", "-o", tmp_path / "d.yaml", *flags).code == 2
    assert not list(tmp_path.iterdir())
