"""The check that a program's equations, which a proof shows modulo the prime, hold in the integers.

It reads nothing but the program. `bounds` finds what the assertions enforce, and `check` refuses an
assertion whose sides could then differ by a multiple of the prime.
"""
