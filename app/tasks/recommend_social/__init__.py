"""Predicts ratings from users' items and from whom they trust, with optional side features.
Data: DATA/ratings.txt (user, item, rating) and DATA/trust.txt (truster, trustee), or any tables."""

from hornwork.tasks.recommend_social.task import RecommendSocial as RecommendSocial
