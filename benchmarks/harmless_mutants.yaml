# Mutants that the fuzzer passes and should: for each rule, the change and why no result differs.
{}
