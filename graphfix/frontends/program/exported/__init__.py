"""The conventions of torch.export, which an FX graph and a .pt2 archive share."""
