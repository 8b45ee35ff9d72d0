"""One module for each outside framework. Each needs its extra, and `import reflexion_gym` loads none of them."""
