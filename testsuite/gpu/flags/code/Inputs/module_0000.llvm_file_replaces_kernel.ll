; The replacement kernel for llvm_file_replaces_kernel.hlo.
target datalayout = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64"
target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @wrapped_add(ptr %x, ptr %y, ptr %result) {
  %a = load <4 x float>, ptr %x
  %b = load <4 x float>, ptr %y
  %difference = fsub <4 x float> %a, %b
  store <4 x float> %difference, ptr %result
  ret void
}
