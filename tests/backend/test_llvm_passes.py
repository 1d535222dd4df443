import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rewrite.backend.llvm_passes import MAX_THREADS, module_of, seat
from rewrite.backend.target import target_for


def code_for(factor):
    text = f"""define <64 x i32> @f(<64 x i32> %x) {{
        %y = udiv <64 x i32> %x, splat (i32 {factor})
        ret <64 x i32> %y
    }}"""
    target = target_for()
    with module_of(text, target.triple, target.cpu, target.features) as module:
        module.optimise(hoisted=factor % 2)
        return module.object_code()


def test_threads_make_the_code_that_one_thread_makes():
    with ThreadPoolExecutor(2 * MAX_THREADS) as pool:
        together = list(pool.map(code_for, range(3, 35)))
    assert together == list(map(code_for, range(3, 35)))
    assert len(set(together)) == len(together)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_llvm_and_both_sides_go_on():
    wanted, busy = code_for(7), [True]
    seat().acquire()
    threading.Timer(0.05, lambda: (busy.clear(), seat().release())).start()
    if not (child := os.fork()):
        try:
            os._exit(bool(busy) or code_for(7) != wanted)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert code_for(7) == wanted
