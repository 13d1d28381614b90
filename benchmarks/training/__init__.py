"""Training on forces, and the speed and physics of the trained model."""
