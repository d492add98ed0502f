"""Reading images between their pixels: grids, deformable convolution, regions and resizing."""
