import pytest

from rewrite.engine.graph.editor import Editor
from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import parse_rules
from rewrite.engine.pipeline import Options, rewrite_model
from rewrite.engine.workbench.explain.node_lookup import find_node
from rewrite.engine.workbench.explain.starter_rule import starter_rule
from tests.support import EXAMPLES


@pytest.mark.parametrize("name", ["net.onnx", "net.int8.onnx"])
@pytest.mark.parametrize("node", ["block2.add", "pool", "Gemm"])
def test_a_printed_pattern_matches_where_it_came_from(name, node):
    (editor := Editor(load_model(EXAMPLES / name))).tidy()
    loaded = parse_rules(starter_rule(editor, find_node(editor.nodes(), node), 12))
    assert rewrite_model(load_model(EXAMPLES / name), loaded, Options()).fired["my-rule"] >= 1
