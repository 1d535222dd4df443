"""Compile the LLVM IR on standard input, and print why it is unfit to use, if it is.

This runs as a process of its own, because LLVM aborts on an intrinsic that is wrongly typed or
that the target lacks. It imports llvmlite alone, so that it starts quickly.
"""

import re
import resource
import sys

import llvmlite.binding as llvm

_OF_A_CPU = "llvm.x86.", "llvm.aarch64.neon."


def objection(text: str, triple: str, features: str) -> str:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        module = llvm.parse_assembly(text)
        module.verify()
    except RuntimeError as error:
        return "LLVM refuses it: " + " ".join(str(error).split())[:200]
    # LLVM attaches attributes only to the intrinsics that it knows.
    for function in module.functions:
        if not function.is_declaration:
            continue
        attributes = b" ".join(function.attributes).decode()
        if not attributes:
            return f"LLVM has no intrinsic {function.name} of these argument and result types"
        may_trap = "speculatable" not in attributes and not function.name.startswith(_OF_A_CPU)
        if "memory(none)" not in attributes or may_trap:
            return f"{function.name} is not pure arithmetic"
    machine = llvm.Target.from_triple(triple).create_target_machine(features=features, opt=2)
    if re.search(
        r"^\s+(callq?|bl)\s|TAILCALL|^\s+(jmp|b)\s+[^.\s]", machine.emit_assembly(module), re.M
    ):
        return "it compiles to a call of a library function; does 'requires:' lack a feature?"
    return ""


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.stdout.write(objection(sys.stdin.read(), *sys.argv[1:]))
