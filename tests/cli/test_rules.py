import json

import jsonschema
import pytest
import yaml

from rewrite.engine.language.read import RULE_KEYS
from rewrite.engine.language.read_vocabulary import FILE_KEYS
from tests.support import ROOT, RULE_SAMPLES
from tools import proofs
from tools.catalogue import PAGE, page


@pytest.fixture
def schema(desk):
    return json.loads(desk.run("rules --schema").out)


def test_every_built_in_rule_is_listed_with_its_doc(desk):
    listed = desk.json("rules")["rules"]
    assert len(desk.run("rules").out.splitlines()) == len(listed) + 1
    assert [each["name"] for each in listed if each["phase"] != "place" and not each["doc"]] == []


def test_one_rule_is_printed_as_written(desk):
    (written,) = yaml.safe_load(desk.run("rules --rule conv-batchnorm").out)
    assert written["name"] == "conv-batchnorm" and "BatchNormalization" in written["match"]
    assert "'conv-batchnorm'" in desk.run("rules --rule conv-batchnrom", code=2).err


def test_the_catalogue_is_current():
    assert PAGE.read_text("utf-8") == page(), "run: python -m tools.catalogue"


def test_each_verdict_in_the_catalogue_is_on_the_rule_as_it_is_now():
    rules = proofs.rewrites()
    assert [rule.name for rule in proofs.changed(rules)] == [], "run: python -m tools.catalogue"
    assert len(proofs.recorded()) == len(rules), "run: python -m tools.catalogue"


def test_the_schema_has_the_keys_of_the_language_and_takes_every_shipped_file(schema):
    assert set(schema["properties"]) == set(FILE_KEYS)
    assert set(schema["definitions"]["rule"]["properties"]) == set(RULE_KEYS)
    validator = jsonschema.Draft7Validator(schema)
    validator.check_schema(schema)
    for folder in (ROOT / "rules", ROOT / "examples", ROOT / "tests/data/toolchain", RULE_SAMPLES):
        for path in set(folder.rglob("*.yaml")) - set(ROOT.glob("rules/targets/*")):
            validator.validate(yaml.safe_load(path.read_text("utf-8")))


@pytest.mark.parametrize(
    "keys",
    ["", "rewrite: x, fuse: F", "rewrite: x, were: true", "place: npu", "fuse: F, equivalence: a"],
)
def test_the_schema_refuses_mistakes(schema, keys):
    document = yaml.safe_load(f"rules: [{{name: r, match: Relu(x), {keys}}}]")
    assert not jsonschema.Draft7Validator(schema).is_valid(document)
