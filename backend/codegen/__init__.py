"""LLVM IR generation: a typed builder, vector math and the elementwise emitter."""
