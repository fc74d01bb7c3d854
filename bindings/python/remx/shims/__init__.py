"""Lets code that was written for NumPy 1 and an older Python run unchanged on today's.

Old code is rewritten as it is compiled, so that the few expressions whose meaning has changed go
through `runtime`. No file is edited and no library is patched, so other code sees no difference.
"""
