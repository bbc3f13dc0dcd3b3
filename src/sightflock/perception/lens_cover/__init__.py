"""Detection of a partly covered lens, from three independent cues."""
