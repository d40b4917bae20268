"""The engines' loops as CUDA kernels. Importing these modules imports `numba.cuda`."""
