"""What a captured program holds besides ATen's operators on tensors."""
