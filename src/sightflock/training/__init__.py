"""Training, in layers: each of tuning, dagger, data and networks imports only the later ones."""
