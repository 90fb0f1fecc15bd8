"""Calls into a library and back out of it: ELF, registers, C++ types and detours."""
