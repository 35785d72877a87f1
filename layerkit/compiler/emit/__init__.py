"""Write the plan as LLVM IR."""
