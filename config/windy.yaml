# Example settings for `--config`. Omitted keys keep their defaults.
weather:
  wind_m_s: 6
  gust_m_s: 1.5
