"""Evaluates a module on all its devices, with no passes and no generated code.

XLA's evaluator does the arithmetic. We stand in for what it lacks: collectives, library calls and
dynamic shapes, and the control flow around them.
"""
