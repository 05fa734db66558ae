"""The coming correlation of named assets."""
