# Alerts show at http://127.0.0.1:9093. Nobody is told of them until the receiver has your pager, chat or mail.
route:
  receiver: team
  group_by: [alertname, sandbox]
  group_wait: 5s

receivers:
  - name: team
