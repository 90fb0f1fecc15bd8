"""Runs a GPU's executable with no GPU: its thunks, over its buffers, with the PTX of its kernels.

A worker of the GPU makes a `GpuProgram`, and a worker of the CPU, which has the evaluator, runs it.
"""
