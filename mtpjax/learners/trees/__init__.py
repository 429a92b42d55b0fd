"""Regression trees and forests."""
