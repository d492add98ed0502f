"""Special functions, by series whose coefficients are computed during the conversion."""
