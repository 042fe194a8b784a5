# Only service accounts, so that tests can count the operator's requests.
# A watch is logged twice: at ResponseStarted and at ResponseComplete.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    userGroups: ["system:serviceaccounts"]
  - level: None
