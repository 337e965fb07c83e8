"""This package reads the decision logs of Vowpal Wabbit and Azure Personalizer."""
