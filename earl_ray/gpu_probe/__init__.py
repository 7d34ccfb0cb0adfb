"""Finding out what a GPU gains from CUDA graphs and from trials side by side, in processes that can be thrown away."""
