"""Stage 7: write the plan as LLVM IR."""
