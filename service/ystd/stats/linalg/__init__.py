"""Design matrices, their products and their preconditioning."""
