"""The only place that knows XLA's private symbols, struct layouts and pointers. Not public.

Everything here runs in a short-lived worker process, so C++ objects are not freed one by one.
"""
