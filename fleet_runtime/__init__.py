"""What fleethub's processes need of their machine: other programs, logs and listening sockets."""
