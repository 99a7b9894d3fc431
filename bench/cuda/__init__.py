"""The CUDA device beside PyTorch with CUDA graphs."""
