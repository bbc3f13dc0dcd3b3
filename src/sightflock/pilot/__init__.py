"""Flight states and failsafes."""
