"""Scripts for Gazebo's Python interpreter, which lacks this package's dependencies.

Each serves JSON-line requests on a socket, and exits when it closes. They are separate
processes because the server and transport bindings may come from different Gazebo releases.
"""
