// Swagger UI's own setting would keep the key on disk; this keeps it only while the tab is open.
const keepKeyInTab = {
  wrapActions: {
    authorize: (authorize) => (given) => {
      sessionStorage.setItem("labelset-key", JSON.stringify(given));
      return authorize(given);
    },
    logout: (logout) => (names) => {
      sessionStorage.removeItem("labelset-key");
      return logout(names);
    },
  },
};

// Left alone, a filled form's fields would be pasted into the JSON editor.
const resetBodyWithItsType = {
  wrapActions: {
    setRequestContentType: (setType, { oas3Actions, oas3Selectors }) => (change) => {
      const { value, pathMethod } = change;
      const before = oas3Selectors.requestContentType(...pathMethod);
      if (before && before !== value) {
        oas3Actions.setRetainRequestBodyValueFlag({ value: false, pathMethod });
        oas3Actions.setRequestBodyValue({ value: undefined, pathMethod });
      }
      return setType(change);
    },
  },
};

// Swagger UI discards a panel that is collapsed, and with it the form and its chosen file.
const hideInsteadOfDiscarding = (Collapse, { React }) => (props) => {
  const wasOpened = React.useRef(false);
  wasOpened.current ||= props.isOpened;
  const panel = React.createElement(Collapse, { ...props, isOpened: wasOpened.current });
  return React.createElement("div", { hidden: !props.isOpened }, panel);
};

// So that the examples can be run from the top, those that delete get a section at the end.
const DELETING = "Deleting";
const groupDeletions = {
  wrapActions: {
    updateJsonSpec: (update) => (spec) => {
      for (const operations of Object.values(spec.paths)) {
        if (operations.delete) operations.delete.tags = [DELETING];
      }
      return update(spec);
    },
  },
};
const depthOfDeletion = (entry) => (entry.get("method") === "delete" ? entry.get("path").split("/").length : 0);

const explorer = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#explorer",
  deepLinking: true,
  tryItOutEnabled: true,
  validatorUrl: null,
  syntaxHighlight: false, // it takes minutes over a large reply
  tagsSorter: (a, b) => (a === DELETING) - (b === DELETING),
  operationsSorter: (a, b) => depthOfDeletion(b) - depthOfDeletion(a), // an alias before its model
  plugins: [
    () => ({
      statePlugins: { auth: keepKeyInTab, oas3: resetBodyWithItsType, spec: groupDeletions },
      wrapComponents: { Collapse: hideInsteadOfDiscarding },
    }),
  ],
  onComplete: () => {
    const kept = sessionStorage.getItem("labelset-key");
    if (kept) explorer.authActions.authorize(JSON.parse(kept));
  },
});
