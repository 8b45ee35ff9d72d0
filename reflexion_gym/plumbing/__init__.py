"""What any program needs: files, the network, search, processes and threads."""
