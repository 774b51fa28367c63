"""Reading of files and directories: file discovery, path patterns, manifests and sidecar tables."""
