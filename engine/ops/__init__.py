"""What each op means, said once. `call.py` describes an entry, and `registry.py` finds one."""
