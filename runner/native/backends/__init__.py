"""What differs between the CPU, CUDA and ROCm compilers."""
