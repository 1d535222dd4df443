"""Which of ONNX Runtime's graph optimisers the host may use.

Several change results: they fold integer divisions, random ops and wrongly inferred shapes, and
misread per-axis scales. So the graph is left to our rules, and the host only chooses its kernels:
it fuses a product with what follows, and lays out images. It must be told what to leave out, so the
others are named too, and a test fails on any that is in neither list.
"""

_TRUSTED = """
    FreeDimensionOverrideTransformer
    MatMulAddFusion MatmulTransposeFusion GemmActivationFusion MatMulActivationFusion
    ConvActivationFusion ConvAddActivationFusion NchwcTransformer NhwcTransformer
    BiasGeluFusion QuickGeluFusion
    MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion MatMulNBitsFusion
"""
_WITHHELD = """
    Level1_RuleBasedTransformer Level2_RuleBasedTransformer
    ConstantFolding ConstantSharing CommonSubexpressionElimination ReshapeFusion
    TransposeOptimizer TransposeOptimizer_CPUExecutionProvider
    GatherSliceToSplitFusion GatherToSliceFusion SliceConcatToSpaceToDepthFusion
    GeluFusionL1 GeluFusionL2 FastGeluFusion SwiGluFusion MatMulScaleFusion
    LayerNormFusionL1 LayerNormFusionL2 SimplifiedLayerNormFusion
    SkipLayerNormFusion BiasSkipLayerNormFusion EmbedLayerNormFusion
    AttentionFusion GroupQueryAttentionFusion GroupQueryAttentionPreNormFusion
    BiasSoftmaxFusion BiasDropoutFusion
    EnsureUniqueDQForNodeUnit DoubleQDQPairsRemover QDQPropagationTransformer WhereDummyDq
    WeightBiasQuantization QDQS8ToU8Transformer QDQSelectorActionTransformer
    QDQFinalCleanupTransformer
"""
TRUSTED, WITHHELD = frozenset(_TRUSTED.split()), frozenset(_WITHHELD.split())

# Their pools give other results, or trap, at the corners that the entries do not model.
LAYOUTS = ("NchwcTransformer", "NhwcTransformer")
