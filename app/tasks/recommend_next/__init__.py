"""Recommends each user's next item from their history, and scores candidates for a ranker.
Data: a table of events with a user, an item and a time. Each user's last validates."""

from hornwork.tasks.recommend_next.task import RecommendNext as RecommendNext
