openapi: 3.1.0
info:
  title: Seamwall
  version: "1"
  description: >
    HTTP and JSON on the Unix socket /run/seamwall/seamwall.sock. Only root may call it, and not from
    inside a task. Fields may be added to answers.
paths:
  /v1/status:
    get:
      summary: What the daemon's self-tests showed
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/tasks:
    get:
      summary: The running tasks, oldest first
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Task"}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Start a task
      description: >
        Makes an empty cgroup that is already enforced. Start the workload in it with CLONE_INTO_CGROUP,
        without CAP_NET_RAW or CAP_NET_ADMIN, in the daemon's network namespace. The task ends when the
        calling process exits.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TaskSpec"}}}}
      responses:
        "200": {$ref: "#/components/responses/Task"}
        default: {$ref: "#/components/responses/Error"}
  /v1/tasks/{id}:
    delete:
      summary: Kill a task's processes, and log all that it did
      parameters: [{$ref: "#/components/parameters/id"}]
      responses:
        "200": {$ref: "#/components/responses/Task"}
        default: {$ref: "#/components/responses/Error"}
  /v1/tasks/{id}/policy:
    put:
      summary: Replace a task's policy, cutting the flows that it no longer allows
      parameters: [{$ref: "#/components/parameters/id"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: ../policies/schema.json}}}}
      responses:
        "200": {$ref: "#/components/responses/Task"}
        default: {$ref: "#/components/responses/Error"}
  /v1/policies/{name}:
    get:
      summary: A policy from --policy-dir
      parameters: [{name: name, in: path, required: true, schema: {type: string}}]
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: ../policies/schema.json}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/files:
    get:
      summary: Whether the host may run a file
      parameters: [{$ref: "#/components/parameters/path"}]
      responses:
        "200": {$ref: "#/components/responses/File"}
        default: {$ref: "#/components/responses/Error"}
  /v1/approvals:
    post:
      summary: Let the host run a file as it is now
      parameters:
        - $ref: "#/components/parameters/path"
        - {name: digest, in: query, description: The SHA-256 that the content must have, schema: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/File"}
        default: {$ref: "#/components/responses/Error"}
  /v1/events:
    get:
      summary: Events in order, one to a line, as events.md describes them
      parameters:
        - {name: task, in: query, schema: {type: string}}
        - {name: kind, in: query, schema: {type: string}}
        - {name: verdict, in: query, schema: {type: string}}
        - {name: since, in: query, schema: {type: string, format: date-time}}
        - {name: after, in: query, description: Only those with a greater seq, schema: {type: integer}}
        - {name: last, in: query, description: Start with only this many of the latest, schema: {type: integer}}
        - {name: follow, in: query, description: Go on with new events, schema: {type: boolean}}
      responses:
        "200": {description: OK, content: {application/jsonl: {}}}
        default: {$ref: "#/components/responses/Error"}
components:
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    path: {name: path, in: query, required: true, description: Absolute and free of symbolic links, schema: {type: string}}
  responses:
    Task: {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Task"}}}}
    File: {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/File"}}}}
    Error:
      description: >
        400 for bad input, 403 for a caller that may not, 404 for what does not exist, 409 for what cannot
        be done now, and 501 where files are not guarded.
      content: {application/json: {schema: {type: object, properties: {error: {type: string}}}}}
  schemas:
    Status:
      type: object
      properties:
        version: {type: string}
        pid: {type: integer}
        policyFaults: {type: integer, description: Bad versions of files seen in --policy-dir}
        features:
          type: array
          items: {type: object, properties: {name: {type: string}, works: {type: boolean}, detail: {type: string}}}
    TaskSpec:
      type: object
      description: Gives either policy or policyName.
      additionalProperties: false
      properties:
        id: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"}
        labels: {type: object, additionalProperties: {type: string}}
        policy: {$ref: ../policies/schema.json}
        policyName: {type: string, description: In --policy-dir; the task follows its changes}
    Task:
      type: object
      properties:
        id: {type: string}
        policy: {type: string}
        policyDigest: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        cgroup: {type: string, description: Its path within the cgroup v2 hierarchy}
        started: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        egress: {enum: [enforce, audit]}
        handoff: {enum: [enforce, audit, "off", unavailable]}
        warnings: {type: array, items: {type: string}}
        marked: {type: integer, description: "Files that it wrote last, and that still exist"}
        seq: {type: integer, description: "Of the event of its start or, once it has ended, of its end"}
    File:
      type: object
      properties:
        path: {type: string}
        marked: {type: boolean}
        approved: {type: boolean}
        digest: {type: string}
        task: {type: object, description: "The last that wrote it, as in an event"}
        written: {type: string, format: date-time}
        uses: {type: object, additionalProperties: {enum: [enforce, audit, "off"]}}
