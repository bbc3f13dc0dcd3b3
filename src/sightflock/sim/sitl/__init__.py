"""Software-in-the-loop simulation, from arming to landing."""
