"""DuckDB evaluates the spec's SQL expressions. Only a build that has one imports this package."""
