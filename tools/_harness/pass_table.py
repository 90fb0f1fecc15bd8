"""Why no module can show what some passes of the default pipelines do."""

_SHARES = "it only shares equal objects inside the compiler"
_CUDNN = "it asks cuDNN for a plan, and hlo-opt loads no cuDNN"

UNSEEN = {
    "apply-xla-transforms": "it runs the transforms that a program registers, and hlo-opt has none",
    "conv-fp8-fallback": _CUDNN,
    "cudnn-custom-call-compiler": _CUDNN,
    "cudnn-fusion-compiler": _CUDNN,
    "literal-canonicalizer": _SHARES,
    "shape-canonicalizer": _SHARES,
}
