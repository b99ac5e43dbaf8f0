"""Independent proximal policy optimization (IPPO) for station assignment."""
