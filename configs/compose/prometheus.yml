global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [/etc/prometheus/rules.yml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: graphvigil
    authorization: {credentials_file: /var/lib/token/token}
    static_configs: [{targets: ["graphvigil:9464"]}]
    dns_sd_configs: [{names: [standby], type: A, port: 9464}] # found only while it runs
