"""Reading images between their pixels (grids, deformable convolution, resizing), and boxes on them."""
