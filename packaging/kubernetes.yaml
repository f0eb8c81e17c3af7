# A gpubridge cluster and its etcd. docs/schedulers.md says how to make the image and the secrets.

apiVersion: v1
kind: Service
metadata:
  name: gpubridge
spec:
  clusterIP: None
  # A node needs its name before it is ready, and while it drains.
  publishNotReadyAddresses: true
  selector: {app: gpubridge}
  ports:
    - {name: gpubridge, port: 7400}
    - {name: http, port: 9400}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gpubridge-state
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gpubridge
spec:
  serviceName: gpubridge
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: gpubridge}
  template:
    metadata:
      labels: {app: gpubridge}
    spec:
      # A drain goes on for as long as it makes progress. Raise this if the grains hold much.
      terminationGracePeriodSeconds: 120
      # The pod's first process then reaps the compilers that a crashed GPU's process leaves.
      shareProcessNamespace: true
      # Variables that start with GPUBRIDGE_ are settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 7400, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: node
          image: gpubridge
          args:
            - node
            - --listen=0.0.0.0:7400
            - --advertise=$(POD_NAME).gpubridge.$(POD_NAMESPACE).svc
            - --child-ports=7401-7416
            - --tls-dir=/etc/gpubridge/tls
            - --etcd=https://gpubridge-etcd-0.gpubridge-etcd:2379
            - --etcd=https://gpubridge-etcd-1.gpubridge-etcd:2379
            - --etcd=https://gpubridge-etcd-2.gpubridge-etcd:2379
            - --etcd-ca=/etc/gpubridge/etcd/ca.pem
            - --etcd-cert=/etc/gpubridge/etcd/client.pem
            - --etcd-key=/etc/gpubridge/etcd/client.key
            - --state-dir=/var/lib/gpubridge
            - --join-time=5m
            - --http=0.0.0.0:9400
            - --insecure-http
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: gpubridge, containerPort: 7400}
            - {name: http, containerPort: 9400}
          resources:
            limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # A node outlasts etcd's absence and restarts its GPUs by itself, so this is patient.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 30
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/gpubridge/tls, readOnly: true}
            - {name: etcd-client, mountPath: /etc/gpubridge/etcd, readOnly: true}
            - {name: state, mountPath: /var/lib/gpubridge}
            - {name: cache, mountPath: /var/cache/gpubridge}
      volumes:
        - name: tls
          secret: {secretName: gpubridge-node, defaultMode: 0440}
        - name: etcd-client
          secret: {secretName: gpubridge-etcd-client, defaultMode: 0440}
        - name: state
          persistentVolumeClaim: {claimName: gpubridge-state}
        - name: cache
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpubridge
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: gpubridge}
---
apiVersion: v1
kind: Service
metadata:
  name: gpubridge-etcd
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: gpubridge-etcd}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gpubridge-etcd
spec:
  serviceName: gpubridge-etcd
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: gpubridge-etcd}
  template:
    metadata:
      labels: {app: gpubridge-etcd}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 2379, fsGroup: 2379}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: gpubridge-etcd}
      containers:
        - name: etcd
          image: gcr.io/etcd-development/etcd:v3.5.21
          command: [etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=https://$(POD_NAME).gpubridge-etcd:2379
            - --initial-advertise-peer-urls=https://$(POD_NAME).gpubridge-etcd:2380
            - "--initial-cluster=\
              gpubridge-etcd-0=https://gpubridge-etcd-0.gpubridge-etcd:2380,\
              gpubridge-etcd-1=https://gpubridge-etcd-1.gpubridge-etcd:2380,\
              gpubridge-etcd-2=https://gpubridge-etcd-2.gpubridge-etcd:2380"
            - --client-cert-auth
            - --trusted-ca-file=/etc/etcd/tls/ca.pem
            - --cert-file=/etc/etcd/tls/node.pem
            - --key-file=/etc/etcd/tls/node.key
            - --peer-client-cert-auth
            - --peer-trusted-ca-file=/etc/etcd/tls/ca.pem
            - --peer-cert-file=/etc/etcd/tls/node.pem
            - --peer-key-file=/etc/etcd/tls/node.key
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/etcd/tls, readOnly: true}
            - {name: data, mountPath: /var/lib/etcd}
      volumes:
        - name: tls
          secret: {secretName: gpubridge-etcd, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpubridge-etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: gpubridge-etcd}
