"""Rules that are known to be right or wrong, to test the fuzzer on."""

from rewrite.engine.language.load import load_rules
from tests.support import ROOT, RULE_SAMPLES

_DRAFTS = ROOT / "tests" / "engine" / "fuzz"

RIGHT_WHEN_SMALL = load_rules([RULE_SAMPLES / "sound.yaml", _DRAFTS / "careful.yaml"]).rules
WRONG_WHEN_SMALL = load_rules([RULE_SAMPLES / "unsound.yaml", _DRAFTS / "tempting.yaml"]).rules
RIGHT_AT_SCALE = load_rules([RULE_SAMPLES / "sound-at-scale.yaml"]).rules
WRONG_AT_SCALE = load_rules(
    [RULE_SAMPLES / "unsound-at-scale.yaml", _DRAFTS / "lurking.yaml"]
).rules
RIGHT, WRONG = RIGHT_WHEN_SMALL + RIGHT_AT_SCALE, WRONG_WHEN_SMALL + WRONG_AT_SCALE
