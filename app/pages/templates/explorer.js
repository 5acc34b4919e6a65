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

const explorer = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#explorer",
  deepLinking: true,
  tryItOutEnabled: true,
  validatorUrl: null,
  syntaxHighlight: false, // it takes minutes over a large reply
  plugins: [() => ({ statePlugins: { auth: keepKeyInTab, oas3: resetBodyWithItsType } })],
  onComplete: () => {
    const kept = sessionStorage.getItem("labelset-key");
    if (kept) explorer.authActions.authorize(JSON.parse(kept));
  },
});
